// Why one key was kept or lost: an untimed look at one head at one step. The key is the needle token that loses most
// mass, or where there are no needles, the heaviest key that the head with the least mass lost.
//
// Values, each absent where it does not apply:
//   layer, head, query, key   which they are; the last two are positions
//   needle, chosen, protected 1 or 0
//   key_mass                  the key's dense probability; head_mass is that of all chosen keys
//   visible, budget           keys
//   true_rank                 by exact score under --group, from 1
//   method_rank               the least budget at which the method's own scores take it, with no key forced
//   least_budget              the least at which these settings take it
//   error_ratio, error_rank   its reconstruction error over the median key's, and its place among the prompt's
//   protected_keys            how many the safeguard holds
//   missed_mass               the dense probability of the head's MOST_MISSED heaviest keys that were not chosen
// Series: strip_kept, strip_lost, strip_chosen and missed_keys by position, and top_mass by number of keys.
#pragma once

#include "engine/replay/prepared.h"

enum { MOST_MISSED = 8 };

Status explain_attention(const Prepared *prepared, const Focus *focus, Result *result, Error *error);
