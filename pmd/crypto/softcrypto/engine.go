package softcrypto

import "github.com/gopmd/gopmd/cryptodev"

// initialScratch holds any packet. It grows for a longer operation, and stays so.
const initialScratch = 64<<10 + 16

// engine is a queue pair's working memory. What is passed to a cipher's
// interface lives here, as on the stack it would escape.
type engine struct {
	scratch []byte
	tweak   [blockSize]byte
	masks   [64 * blockSize]byte
}

// sessionCipher is a session's keys. Several engines may run it at once.
type sessionCipher interface {
	cryptodev.Cipher
	run(*engine, *cryptodev.Op) cryptodev.Status
}

func (e *engine) Submit(ops []*cryptodev.Op) {
	for _, op := range ops {
		if op.Status == cryptodev.Pending {
			op.Status = op.Session.Cipher().(sessionCipher).run(e, op)
		}
	}
}

// Nothing is ever unfinished.
func (*engine) Poll()  {}
func (*engine) Abort() {}

// room returns n bytes of scratch space.
func (e *engine) room(n int) []byte {
	if n > len(e.scratch) {
		clear(e.scratch)
		e.scratch = make([]byte, max(n, min(2*len(e.scratch), maxLength)))
	}
	return e.scratch[:n]
}
