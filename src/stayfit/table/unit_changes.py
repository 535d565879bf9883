"""How far a column's typical size must move to count as a change of units, in a batch or a site."""

UNITS_FOLD = 8
# A smaller change counts only with more evidence, such as sizes that were steady until now.
STEADY_FOLD, STEADY_SIZES = 2.1, 1.3
