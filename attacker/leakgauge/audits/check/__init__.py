"""The second stage of an audit: checks that the model and the records are read rightly.

A misread model looks safer than it is. A check is a function that looks for one sign of that, and
does one of three things:

- It refuses, with a `LeakgaugeError` that gives the remedy, where the fault is certain. Such a
  function is named `require_...`.
- It gives a `Remark`, which the page shows. One with `is_doubt` also keeps the audit from passing.
  Such a function is named `..._remark` or `..._remarks`.
- It measures something that the verdict weighs, and returns a small frozen class.

| When | Module | Called from |
|---|---|---|
| The model is opened | `model_options`, `direct_calls`, `precision` | `sources/hosted.py` |
| Before the runs | `accuracy`, on a sample of `answers` | `runner.py` |
| After them | `remarks`, `texts`, `precision`, `confounding`, `agreement` | `judge/evaluating.py` |
| Before and after them | `replies`, for what a language model generates | The same two |
| With the verdict | `overlap`, `causes` | `judge/measurements.py` |

`rehearsal` serves `agreement`, `control_models` serves `confounding`, and `training_size` serves
`direct_calls`.

To add a check of the records or of the model's accuracy, write a function in `remarks.py` that
yields remarks, and call it from `reading_remarks`. Nothing else has to change. What depends on the
task or on the kind of input belongs to `Task` or `InputKind`, so that no check asks which it has.
"""
