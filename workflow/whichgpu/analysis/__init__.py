"""From records to answers: statistics, prices, cost, diagnosis, projections and figures."""
