//! Compare-and-set, counters and transactions on Whitewater StateStores.
