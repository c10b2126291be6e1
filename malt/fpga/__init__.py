"""Builds a function as a Verilog module, which XLS optimises, schedules and writes.

jaxpr --elaboration--> circuit --engine--> a pipelined core --module--> Verilog --simulation--> bits
"""
