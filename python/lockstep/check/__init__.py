"""lockstep-check, which finds silent bugs in a PyTorch training script. It has three parts.

Recording runs inside the script: _guard, _recorder, _sources and _tensors write a _record.
Rules are plain functions of records: _data_rules, _sync_rules and _comparison.
_check decides which runs to make, _runs makes them, and _report says what was found.
"""
