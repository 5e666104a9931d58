name: napari-fovea
display_name: Fovea
categories: [Image Processing, Measurement, Segmentation, Transformations]
contributions:
  commands:
    - id: napari-fovea.fuse
      title: Fuse
      python_name: napari_fovea.widgets.panels.fuse:FusePanel
    - id: napari-fovea.register
      title: Register
      python_name: napari_fovea.widgets.panels.register:RegisterPanel
    - id: napari-fovea.denoise
      title: Denoise
      python_name: napari_fovea.widgets.panels.denoise:DenoisePanel
    - id: napari-fovea.segment_vessels
      title: Segment Vessels
      python_name: napari_fovea.widgets.panels.segment_vessels:SegmentVesselsPanel
    - id: napari-fovea.stitch_tiles
      title: Stitch Tiles
      python_name: napari_fovea.widgets.panels.stitch_tiles:StitchTilesPanel
    - id: napari-fovea.segment_retina
      title: Segment Retina
      python_name: napari_fovea.widgets.panels.segment_retina:SegmentRetinaPanel
    - id: napari-fovea.measure_retina
      title: Measure Retina
      python_name: napari_fovea.widgets.panels.measure_retina:MeasureRetinaPanel
    - id: napari-fovea.match_template
      title: Match Template
      python_name: napari_fovea.widgets.panels.match_template:MatchTemplatePanel
    - id: napari-fovea.fusion_quality
      title: Fusion Quality
      python_name: napari_fovea.widgets.panels.fusion_quality:FusionQualityPanel
    - id: napari-fovea.correct_drift
      title: Correct Drift
      python_name: napari_fovea.widgets.panels.correct_drift:CorrectDriftPanel
    - id: napari-fovea.apply_transform
      title: Apply Transform
      python_name: napari_fovea.widgets.panels.apply_transform:ApplyTransformPanel
    - id: napari-fovea.measure_vessels
      title: Measure Vessels
      python_name: napari_fovea.widgets.panels.measure_vessels:MeasureVesselsPanel
    - id: napari-fovea.train_denoiser
      title: Train Denoiser
      python_name: napari_fovea.widgets.panels.train_denoiser:TrainDenoiserPanel
    - id: napari-fovea.run_recipe
      title: Run Recipe
      python_name: napari_fovea.widgets.panels.run_recipe:RunRecipePanel
    - id: napari-fovea.save_recipe
      title: Save the Selected Layers' Recipe
      python_name: napari_fovea.widgets.plugin.save_recipe:save_selected_recipe
    - id: napari-fovea.open
      title: Open with Fovea
      python_name: napari_fovea.widgets.plugin.open_files:open_with_fovea
    - id: napari-fovea.get_reader
      title: Read calibrated images
      python_name: napari_fovea.widgets.plugin.files:get_reader
    - id: napari-fovea.write_ome_tiff
      title: Save as OME-TIFF
      python_name: napari_fovea.widgets.plugin.files:write_ome_tiff
    - id: napari-fovea.write_ome_zarr
      title: Save as OME-Zarr
      python_name: napari_fovea.widgets.plugin.files:write_ome_zarr
    - id: napari-fovea.write_nifti
      title: Save as NIfTI
      python_name: napari_fovea.widgets.plugin.files:write_nifti
    - id: napari-fovea.sample_focus_stack
      title: "Fuse: focus stack (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:focus_stack
    - id: napari-fovea.sample_pet_and_mri
      title: "Fuse: PET and MRI (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:pet_and_mri
    - id: napari-fovea.sample_retina_and_angiogram
      title: "Register, Apply Transform: retina and angiogram (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:retina_and_angiogram
    - id: napari-fovea.sample_noisy_confocal
      title: "Denoise, Run Recipe: noisy confocal (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:noisy_confocal
    - id: napari-fovea.sample_retina
      title: "Segment Vessels, Segment Retina: retina"
      python_name: napari_fovea.widgets.plugin.samples:retina
    - id: napari-fovea.sample_tissue_and_template
      title: "Match Template: tissue and a turned part of it"
      python_name: napari_fovea.widgets.plugin.samples:tissue_and_template
    - id: napari-fovea.sample_two_focuses_and_their_mean
      title: "Fusion Quality: two focuses and their mean (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:two_focuses_and_their_mean
    - id: napari-fovea.sample_drifting_movie
      title: "Correct Drift: drifting movie (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:drifting_movie
    - id: napari-fovea.sample_retina_and_vessels
      title: "Measure Vessels: retina and its mask"
      python_name: napari_fovea.widgets.plugin.samples:retina_and_vessels
    - id: napari-fovea.sample_two_noisy_takes
      title: "Train Denoiser: two noisy takes (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:two_noisy_takes
    - id: napari-fovea.sample_retina_and_its_parts
      title: "Measure Retina: retina with its arteries, veins and disc"
      python_name: napari_fovea.widgets.plugin.samples:retina_and_its_parts
    - id: napari-fovea.sample_tiles
      title: "Stitch Tiles: shaded tiles (simulated)"
      python_name: napari_fovea.widgets.plugin.samples:tiles
  readers:
    - command: napari-fovea.get_reader
      accepts_directories: true
      # PNG, JPEG and PPM are left out: napari would ask which reader to use for each of them.
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.svs", "*.zarr", "*.bmp", "*.gif",
        "*.czi", "*.nd2", "*.lif", "*.lsm",
        "*.mrc", "*.mrcs", "*.map", "*.rec", "*.st", "*.ali", "*.mrc.gz", "*.map.gz",
        "*.dcm", "*.dicom", "*.ima", "*.nii", "*.nii.gz", "*.nrrd", "*.nhdr", "*.mha", "*.mhd",
        # Scanners name their DICOM files with a number, or with no ending.
        "*[0-9][0-9]", "*.[0-9]", "[!.]", "[!.][!.]", "[!.][!.][!.]", "[!.][!.][!.][!.]",
        "[!.][!.][!.][!.][!.]", "[!.][!.][!.][!.][!.][!.]", "[!.][!.][!.][!.][!.][!.][!.]",
        "*[!.][!.][!.][!.][!.][!.][!.][!.]",
      ]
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
    - command: napari-fovea.stitch_tiles
      display_name: Stitch Tiles
    - command: napari-fovea.segment_retina
      display_name: Segment Retina
    - command: napari-fovea.measure_retina
      display_name: Measure Retina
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
    - command: napari-fovea.run_recipe
      display_name: Run Recipe
  menus:
    napari/file/io_utilities:
      - command: napari-fovea.open
    napari/layers/data:
      - command: napari-fovea.run_recipe
      - command: napari-fovea.save_recipe
    napari/layers/filter:
      - command: napari-fovea.denoise
      - command: napari-fovea.train_denoiser
    napari/layers/transform:
      - command: napari-fovea.apply_transform
    napari/layers/register:
      - command: napari-fovea.register
      - command: napari-fovea.match_template
      - command: napari-fovea.correct_drift
      - command: napari-fovea.stitch_tiles
    napari/layers/project:
      - command: napari-fovea.fuse
    napari/layers/segment:
      - command: napari-fovea.segment_vessels
      - command: napari-fovea.segment_retina
    napari/layers/measure:
      - command: napari-fovea.fusion_quality
      - command: napari-fovea.measure_vessels
      - command: napari-fovea.measure_retina
  sample_data:
    - key: focus_stack
      display_name: "Fuse: focus stack (simulated)"
      command: napari-fovea.sample_focus_stack
    - key: pet_and_mri
      display_name: "Fuse: PET and MRI (simulated)"
      command: napari-fovea.sample_pet_and_mri
    - key: retina_and_angiogram
      display_name: "Register, Apply Transform: retina and angiogram (simulated)"
      command: napari-fovea.sample_retina_and_angiogram
    - key: noisy_confocal
      display_name: "Denoise, Run Recipe: noisy confocal (simulated)"
      command: napari-fovea.sample_noisy_confocal
    - key: retina
      display_name: "Segment Vessels, Segment Retina: retina"
      command: napari-fovea.sample_retina
    - key: tissue_and_template
      display_name: "Match Template: tissue and a turned part of it"
      command: napari-fovea.sample_tissue_and_template
    - key: two_focuses_and_their_mean
      display_name: "Fusion Quality: two focuses and their mean (simulated)"
      command: napari-fovea.sample_two_focuses_and_their_mean
    - key: drifting_movie
      display_name: "Correct Drift: drifting movie (simulated)"
      command: napari-fovea.sample_drifting_movie
    - key: retina_and_vessels
      display_name: "Measure Vessels: retina and its mask"
      command: napari-fovea.sample_retina_and_vessels
    - key: retina_and_its_parts
      display_name: "Measure Retina: retina with its arteries, veins and disc"
      command: napari-fovea.sample_retina_and_its_parts
    - key: tiles
      display_name: "Stitch Tiles: shaded tiles (simulated)"
      command: napari-fovea.sample_tiles
    - key: two_noisy_takes
      display_name: "Train Denoiser: two noisy takes (simulated)"
      command: napari-fovea.sample_two_noisy_takes
