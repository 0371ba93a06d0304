"""Ranks what a profiled job should change, as `stoker advise` does. Needs the extra `analysis`.

from stoker.advice.ranking import advise

for finding in advise(["profile"]).findings:
    print(finding.rule, finding.fix)
"""

from stoker.analysis.advice.ranking import advise

__all__ = ["advise"]
