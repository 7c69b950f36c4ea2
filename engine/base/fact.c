#include "engine/base/fact.h"

#include <string.h>

const Fact FACTS[] = {
    {"input_hash", FACT_OF_WORKLOAD},
    {"files_hash", FACT_OF_FILES},
    {"revision", FACT_OF_METHOD},
    {"device", FACT_SEPARATES},
    {"text", FACT_SEPARATES},
    {"dtype", FACT_SEPARATES},
    {"kind"},
    {"backend"},
    {"gpu_refusal"},
    {"build"},
    {"data"},
    {"model"},
    {"keys"},
    {"depth"},
    {"evaluated_queries"},
    {"checked_rows"},
    {"timed_layers"},
    {"samples"},
    {"index"},
    {"append"},
    {"kernel"},
    {"departure"},
    {"omits"},
    {"reading"},
    {"unused"},
    {"answers"},
    {"scoring"},
    {"reply"},
    {"reply_dense"},
    {"continuation"},
    {"first_difference"},
    {"require"},
    {"scored_tokens"},
    {"timed_tokens"},
    {"dense_kernel"},
    {"loop"},
    {"benchmark"},
    {"dataset"},
    {"cut"},
    {"origin"},
    {"point"},
    {"sweep"},
    {"grid"},
    {"shown_grid"},
    {"rerun_of"},
    {"copy_of"},
    {"failure"},
    {"failed_point"},
    {0},
};

FactRole fact_role(const char *name) {
    const Fact *fact = FACTS;
    while (fact->name && strcmp(fact->name, name) != 0) fact++;
    return fact->role;
}
