- id: npugen-validate
  name: npugen validate
  description: Check every npugen spec that git tracks, or those in the folders given as `args`.
  entry: npugen validate --tracked
  language: python
  # Specs depend on each other, so all are checked whichever files have changed.
  pass_filenames: false
  always_run: true
