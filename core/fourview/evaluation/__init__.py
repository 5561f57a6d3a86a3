"""Judge scores against outcomes, on NumPy alone.

`scores.read_scores` and `outcomes.read_outcomes` take files or rows, and `join.join` makes cases of them.
From those come `figures.figures`, `thresholds.choose_threshold`, and `validation.validate`, whose result
`report.render_report` turns into a page.
"""
