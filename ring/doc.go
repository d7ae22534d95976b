// Package ring provides bounded first-in, first-out queues that move batches
// of elements between goroutines without a mutex or an allocation.
//
// A bulk call moves all of its elements or none; a burst call moves as many as
// it can. Either way they stay adjacent and in order. No call waits for room or
// for data. [Ring.ReserveEnqueue] and [Ring.ReserveDequeue] lend the ring's own
// slots, which saves a copy. A consumer can sleep on a ring with
// ethdev.Sleeper.Watch, and the next enqueue wakes it.
//
// Elements may hold pointers. An enqueue happens before the dequeue that
// returns its element, in a way that the race detector sees, and the ring keeps
// nothing alive once it has been dequeued.
//
// # Concurrent calls
//
// A ring is linearizable as a bounded queue, with one exception: slots that
// another call is still filling or emptying count as taken. So an enqueue can
// find less room than there is, by at most the number of elements that
// overlapping calls move. There is no exception for a single producer and a
// single consumer that use neither bursts nor reservations.
//
// Goroutines that share a side copy in parallel but finish in the order they
// began, as in DPDK's default mode. One that is preempted in mid-call therefore
// delays the others on its side, which spin briefly and then yield the CPU to
// it. Producers never wait for consumers, nor consumers for producers.
package ring
