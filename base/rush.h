#pragma once

namespace stagepipe {

// A thread that is woken takes the core from the one that woke it. That is right beside a long
// computation. But in a rush of tiny messages each would go round alone, at the price of several
// switches. So a thread of ours calls this for each message: while it gets over 10,000 a second, it
// waits for its turn when woken, and then finds many.
void watch_for_rush();

}  // namespace stagepipe
