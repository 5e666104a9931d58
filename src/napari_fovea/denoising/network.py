FORMAT_KEY = "fovea_denoiser_format"
FORMAT_VERSION = 1
STRIDE = 8
