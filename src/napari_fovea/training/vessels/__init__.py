"""Training the vessel networks: for fundus photographs, microscope images and volumes."""
