// Package ethdev sends and receives Ethernet frames through poll-mode drivers.
//
// A program links a driver by importing its package, and opens a [Port] by
// name with [Open], or through the driver's own typed Open function; [OpenAll]
// opens those of the command line. A port is running once it is open. Each worker
// then leases a receive and a transmit queue, usually with [Port.Queues], and
// calls [RxQueue.Receive] and [TxQueue.SendOrDrop] in a loop.
//
// A Port is safe for concurrent use. A queue belongs to one goroutine.
//
// [Config], [Info] and the drivers' Options may gain fields, so name the fields in
// their literals.
//
// # For drivers
//
// A driver implements [Backend], [Receiver] and [Sender], and gives the Backend to
// [NewPort]. It gets a [Setup] when it opens, and a [Queue] with each burst. To be
// opened by name it gives a [Driver] to [Register].
//
// Those interfaces will not gain methods. Further abilities are optional interfaces,
// which the Port looks for: [MTUSetter], [MACSetter], [PromiscuousSetter],
// [RSSSetter], [DropCounter], [SentCounter], [Waker] and [Releaser]. Package ethdevtest checks a
// driver against the contract. Applications need none of these names.
package ethdev
