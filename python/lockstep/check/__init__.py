"""lockstep-check, which finds silent bugs in a PyTorch training script. It has three parts.

1. Recording runs inside the script. _recorder and _sources write a _record of each rank.
2. Rules are plain functions of records: _data_rules, and those that _diagnosis applies.
3. _report says what they have found.

_check decides which runs a script needs, and is the place to start reading.
"""
