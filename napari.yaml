name: napari-fovea
display_name: Fovea
categories: [Image Processing, Measurement, Segmentation, Transformations]
contributions:
  commands:
    - id: napari-fovea.fuse
      title: Fuse
      python_name: napari_fovea.widgets.fuse:FusePanel
    - id: napari-fovea.register
      title: Register
      python_name: napari_fovea.widgets.register:RegisterPanel
    - id: napari-fovea.denoise
      title: Denoise
      python_name: napari_fovea.widgets.denoise:DenoisePanel
    - id: napari-fovea.segment_vessels
      title: Segment Vessels
      python_name: napari_fovea.widgets.segment_vessels:SegmentVesselsPanel
    - id: napari-fovea.match_template
      title: Match Template
      python_name: napari_fovea.widgets.match_template:MatchTemplatePanel
    - id: napari-fovea.fusion_quality
      title: Fusion Quality
      python_name: napari_fovea.widgets.fusion_quality:FusionQualityPanel
    - id: napari-fovea.correct_drift
      title: Correct Drift
      python_name: napari_fovea.widgets.correct_drift:CorrectDriftPanel
    - id: napari-fovea.apply_transform
      title: Apply Transform
      python_name: napari_fovea.widgets.apply_transform:ApplyTransformPanel
    - id: napari-fovea.measure_vessels
      title: Measure Vessels
      python_name: napari_fovea.widgets.measure_vessels:MeasureVesselsPanel
    - id: napari-fovea.train_denoiser
      title: Train Denoiser
      python_name: napari_fovea.widgets.train_denoiser:TrainDenoiserPanel
    - id: napari-fovea.open
      title: Open with Fovea
      python_name: napari_fovea.widgets.open_files:open_with_fovea
    - id: napari-fovea.get_reader
      title: Read calibrated images
      python_name: napari_fovea.widgets.files:get_reader
    - id: napari-fovea.write_ome_tiff
      title: Save as OME-TIFF
      python_name: napari_fovea.widgets.files:write_ome_tiff
    - id: napari-fovea.write_ome_zarr
      title: Save as OME-Zarr
      python_name: napari_fovea.widgets.files:write_ome_zarr
    - id: napari-fovea.write_nifti
      title: Save as NIfTI
      python_name: napari_fovea.widgets.files:write_nifti
  # PNG, JPEG and PPM are left out: napari would ask which reader to use for each of them.
  readers:
    - command: napari-fovea.get_reader
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.tf8", "*.svs", "*.dcm", "*.dicom", "*.ima", "*.nii", "*.nii.gz", "*.zarr"]
  writers:
    - command: napari-fovea.write_ome_tiff
      display_name: OME-TIFF
      layer_types: ["image*", "labels*"]
      filename_extensions: [".ome.tif", ".ome.tiff"]
    - command: napari-fovea.write_ome_zarr
      display_name: OME-Zarr
      layer_types: ["image*", "labels*"]
      filename_extensions: [".ome.zarr", ".zarr"]
    - command: napari-fovea.write_nifti
      display_name: NIfTI
      layer_types: ["image*", "labels*"]
      filename_extensions: [".nii.gz", ".nii"]
  widgets:
    - command: napari-fovea.fuse
      display_name: Fuse
    - command: napari-fovea.register
      display_name: Register
    - command: napari-fovea.denoise
      display_name: Denoise
    - command: napari-fovea.segment_vessels
      display_name: Segment Vessels
    - command: napari-fovea.match_template
      display_name: Match Template
    - command: napari-fovea.fusion_quality
      display_name: Fusion Quality
    - command: napari-fovea.correct_drift
      display_name: Correct Drift
    - command: napari-fovea.apply_transform
      display_name: Apply Transform
    - command: napari-fovea.measure_vessels
      display_name: Measure Vessels
    - command: napari-fovea.train_denoiser
      display_name: Train Denoiser
  menus:
    napari/file/io_utilities:
      - command: napari-fovea.open
    napari/layers/filter:
      - command: napari-fovea.denoise
      - command: napari-fovea.train_denoiser
    napari/layers/transform:
      - command: napari-fovea.apply_transform
    napari/layers/register:
      - command: napari-fovea.register
      - command: napari-fovea.match_template
      - command: napari-fovea.correct_drift
    napari/layers/project:
      - command: napari-fovea.fuse
    napari/layers/segment:
      - command: napari-fovea.segment_vessels
    napari/layers/measure:
      - command: napari-fovea.fusion_quality
      - command: napari-fovea.measure_vessels
