"""Item response theory: difficulty estimators and ability filters.

| Module | Estimates | Method | Used by |
|---|---|---|---|
| `rasch` | Difficulty, cross-fitted | Ridge MAP | `features.difficulty` |
| `ard` | Prior variances of attributes | Marginal likelihood | `features.difficulty` |
| `two_pl` | Slope and intercept | Marginal MAP by EM | `tutoring.item_model`, `tutoring.audit` |
| `ability_filter` | One ability | Moment matching | `IRT`, `tutoring.placement` |
| `skill_filter` | Ability by skill | Gaussian filter | `tutoring.mastery_model`, `online` |

`features.difficulty` serves the dense features, the embeddings and the mastery model.
`tutoring.item_model` serves `IRT` and placement tests.
"""
