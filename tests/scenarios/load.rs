//! `holdover load`, at tiny sizes. These assert on counts and on the shape of reports.

mod live;
