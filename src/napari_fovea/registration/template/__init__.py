"""Template matching after Xiong, Chen and Li."""
