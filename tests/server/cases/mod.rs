//! Cases with inputs and answers that are written out. Most faults of a store answer 200, so each
//! case reads its data back.

mod access;
mod alerts;
mod amplification;
mod awkward_json;
mod awkward_metrics;
mod awkward_values;
mod background;
mod clients;
mod damage;
mod dashboard;
mod grace;
mod grafana;
mod groups;
mod import;
mod large_answers;
mod lifecycle;
mod openapi;
mod overload;
mod parameters;
mod people;
mod permissions;
mod refusals;
mod repeats;
mod retention;
mod round_trip;
mod rules;
mod self_report;
mod stock_tools;
mod surface;
mod survival;
mod tail;
mod tls;
mod torn_logs;
mod transports;
