name: hdphmt
display_name: hdphmt
categories: [Image Processing]
contributions:
  commands:
    - id: hdphmt.denoise
      title: Denoise a layer
      python_name: hdphmt.napari.widget:DenoiseWidget
  widgets:
    - command: hdphmt.denoise
      display_name: Denoise
