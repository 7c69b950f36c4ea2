// MagicPIG's sampling law.
#pragma once

// The probability that a key meets a query in two tables or more, given the cosine of their angle.
double magicpig_probability(double cosine, int tables, int bits);
