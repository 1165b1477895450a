//! `hotcell agent`, with scripts for agents and with the real programs. No test uses a live model.

mod programs;
mod real;
mod tables;
