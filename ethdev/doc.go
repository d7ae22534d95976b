// Package ethdev sends and receives Ethernet frames through poll-mode drivers.
//
// A program links a driver by importing its package. [OpenAll] opens the devices of
// the command line, [Open] opens one by name, and each driver has a typed Open too.
// A [Port] is running once it is open. Each worker then leases its queues, and calls
// [RxQueue.Receive] and [TxQueue.SendOrDrop] in a loop.
//
// The usual way to get queues is [Port.Queues], which gives a worker the pair with
// its own index. Use [Port.RxQueue] and [Port.TxQueue] to choose the index, and
// [Port.LeaseRx] and [Port.LeaseTx] outside a worker, as in a test.
//
// A Port is safe for concurrent use. A queue belongs to one goroutine.
//
// Applications need [Config], [Port], [RxQueue], [TxQueue] and [Stats], and at
// times [Info], [Link], [Limits], [Filter], [RSS], [InSoftware], [QueueConfig], [Sleeper]
// and [Mirror]. The structs may gain fields, so name the fields in their literals.
// Every other type is for drivers.
//
// # For drivers
//
// A driver implements [Backend], [Receiver] and [Sender], and gives the Backend to
// [NewPort]. It gets a [Setup] when it opens, and a [Queue] with each burst. To be
// opened by name it gives a [Driver] to [Register], which also states its [Needs].
// Package pmd/kit has the parts that most drivers share.
//
// Those interfaces will not gain methods. Further abilities are optional interfaces,
// which the Port looks for: those that [Backend], [Receiver] and [Sender] list.
// Package ethdevtest checks a driver against the contract.
package ethdev
