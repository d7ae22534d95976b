package uverbs

// noRequest is the request of a command that has only a response.
type noRequest uint64

// command builds a call that carries one of the write interface's commands.
func (c *Context) command(cmd Command, request, response []byte, p Private) *Call {
	return c.Call(MethodInvokeWrite).Uint64(AttrWriteCmd, uint64(cmd)).In(AttrCoreIn, request).Out(AttrCoreOut, response).private(p)
}

// Invoke sends any command. Its error is the kernel's bare errno.
func Invoke[Response, Request any](c *Context, cmd Command, request Request, p Private) (Response, error) {
	response := Blank[Response]()
	err := c.command(cmd, Encode(request), response, p).Do()
	return Decode[Response](response), err
}

// destroy sends a command that ends an object. Some count its events in reply.
func destroy[Request any](c *Context, what string, cmd Command, request Request, replySize int) error {
	return c.Error("destroy "+what, c.command(cmd, Encode(request), make([]byte, replySize), Private{}).Do())
}

// QueryDevice returns the device's limits.
func (c *Context) QueryDevice() (DeviceAttr, error) {
	attr, err := Invoke[DeviceAttr](c, CmdQueryDevice, noRequest(0), Private{})
	return attr, c.Error("query the device", err)
}

// QueryPort returns the state of a port, counted from 1.
func (c *Context) QueryPort(port uint8) (PortAttr, error) {
	attr, err := Invoke[PortAttr](c, CmdQueryPort, QueryPort{Port: port}, Private{})
	return attr, c.Error("query a port", err)
}

// QueryGID returns an entry of a port's address table. An unused one is ENODATA.
func (c *Context) QueryGID(port uint8, index int) (GIDEntry, error) {
	entry := Blank[GIDEntry]()
	err := c.Call(MethodQueryGID).Uint64(AttrGIDPort, uint64(port)).Uint64(AttrGIDIndex, uint64(index)).
		Uint32(AttrGIDFlags, 0).Out(AttrGIDEntry, entry).Do()
	return Decode[GIDEntry](entry), c.Error("query a GID", err)
}

// AllocPD makes a protection domain.
func (c *Context) AllocPD(p Private) (Handle, error) {
	pd, err := Invoke[Handle](c, CmdAllocPD, noRequest(0), p)
	return pd, c.Error("make a protection domain", err)
}

// DeallocPD ends a protection domain that nothing uses.
func (c *Context) DeallocPD(pd Handle) error {
	return destroy(c, "a protection domain", CmdDeallocPD, pd, 0)
}

// RegMR registers memory from outside the Go heap, whose first byte work requests
// will name as iova. The two must have the same offset in a page.
func (c *Context) RegMR(pd Handle, memory []byte, iova uint64, access Access, p Private) (MR, error) {
	mr, err := Invoke[MR](c, CmdRegMR, RegMR{Start: Address(memory), Length: uint64(len(memory)), IOVA: iova, PD: pd, Access: access}, p)
	return mr, c.PinError(err)
}

// DeregMR ends a registration.
func (c *Context) DeregMR(mr Handle) error { return destroy(c, "a memory region", CmdDeregMR, mr, 0) }

// CreateCQ makes a completion queue for polling, with at least so many entries.
func (c *Context) CreateCQ(entries int, cookie uint64, p Private) (CQ, error) {
	cq, err := Invoke[CQ](c, CmdCreateCQ, CreateCQ{Cookie: cookie, Entries: uint32(entries), Channel: -1}, p)
	return cq, c.Error("make a completion queue", err)
}

// DestroyCQ ends a completion queue that no queue pair uses.
func (c *Context) DestroyCQ(cq Handle) error {
	return destroy(c, "a completion queue", CmdDestroyCQ, Destroy{Handle: cq}, 8)
}

// CreateQP makes a queue pair, which may be larger than asked.
func (c *Context) CreateQP(request CreateQP, p Private) (QP, error) {
	qp, err := Invoke[QP](c, CmdCreateQP, request, p)
	return qp, c.Error("make a queue pair", err)
}

// ModifyQP changes a queue pair. On Ethernet the kernel resolves the peer's MAC
// address meanwhile. With room for driver data it sends CmdModifyQPEx.
func (c *Context) ModifyQP(request ModifyQP, p Private) error {
	cmd, data, response := CmdModifyQP, Encode(request), []byte(nil)
	if len(p.Out) > 0 {
		cmd, response = CmdModifyQPEx, make([]byte, 8)
	} else {
		data = data[:len(data)-8]
	}
	return c.Error("modify a queue pair", c.command(cmd, data, response, p).Do())
}

// DestroyQP ends a queue pair.
func (c *Context) DestroyQP(qp Handle) error {
	return destroy(c, "a queue pair", CmdDestroyQP, Destroy{Handle: qp}, 4)
}

// CreateAH makes an address handle.
func (c *Context) CreateAH(pd Handle, attr AHAttr, p Private) (Handle, error) {
	ah, err := Invoke[Handle](c, CmdCreateAH, CreateAH{PD: pd, Attr: attr}, p)
	return ah, c.Error("make an address handle", err)
}

// DestroyAH ends an address handle.
func (c *Context) DestroyAH(ah Handle) error {
	return destroy(c, "an address handle", CmdDestroyAH, ah, 0)
}

// Doorbell returns a call that posts no request, which tells a software driver to
// look at a queue pair's shared ring. Keep it, and Do it once per burst.
func (c *Context) Doorbell(qp Handle) *Call {
	return c.command(CmdPostSend, Encode(PostSend{QP: qp, RequestSize: sendRequestSize}), Blank[uint32](), Private{})
}
