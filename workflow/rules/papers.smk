rule papers:
    """The three papers' experiments at a small size, and a scorecard of their claims.

    They are a project of their own in papers/, so that they replace none of this one's results.
    `onsuccess` runs it, since only from there does an interrupt reach it and cancel its jobs.
    """
    localrule: True
