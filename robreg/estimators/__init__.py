"""Estimators: functions on float64 arrays that return frozen records."""
