// Package kit has the parts that every Ethernet driver would otherwise write. A
// driver in any module may import it. Applications have no use for it.
//
// The kit is outside gopmd's compatibility promise: it may change between
// releases, so a driver in another module should pin the version of gopmd.
//
// Start with docs/writing-a-driver.md, which builds a whole driver from these parts:
//
//   - Opening: [PCI] opens a function and tells its limits, [Start] undoes a partial
//     open, [NewRings] allocates descriptors, and [Await] waits for a register.
//   - Receiving: [RxSlots] keeps a ring full of buffers, and chains scattered frames.
//     [Partial] does the chaining for a device that reports each buffer apart.
//     [InTurn] has one queue serve several rings.
//   - Sending: [Slots] holds packets until the device is done with them. [Fit],
//     [Finish] and [Cutter] do for one packet what the device cannot, and give a [Verdict].
//   - Both: [Publish16] and [Publish32] hand descriptors to the device.
//   - Control: [LinkState] keeps the link and the first fatal error, and [Watch]
//     follows them. See also [Settings], [Change] and [DefaultRSS].
//   - Counting: [Counter32] widens a device's counter, and [Ledger] counts packets
//     once the device has confirmed them.
//   - Drivers that copy keep track of a burst with [Incoming] and [Outgoing], and
//     find their peer again with [Redial].
//
// Unless its comment says otherwise, one goroutine at a time may use a value.
package kit
