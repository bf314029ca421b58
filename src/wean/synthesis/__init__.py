"""Sample generators and their evaluation suites. Start at `generator.py`. No torch is needed."""
