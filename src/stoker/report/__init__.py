"""reports/report.html, from results/ alone."""
