"""Judge whether a change stays right until the job ends, from the analysis in `collectors/project/`.

Every answer is a Verdict. The recorder asks for the report's advice, and `tune` asks for its trials.
"""
