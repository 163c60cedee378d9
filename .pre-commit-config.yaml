repos:
  - repo: local
    hooks:
      - id: npugen-validate
        name: npugen validate
        entry: npugen validate --tracked ops
        language: system
        pass_filenames: false
        always_run: true
