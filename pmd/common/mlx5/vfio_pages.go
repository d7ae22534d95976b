package mlx5

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// pagesPerCommand also makes a chunk one hugepage.
	pagesPerCommand = 512
	// maxFirmwarePages is 16 GiB: far more than an adapter needs.
	maxFirmwarePages = 1 << 22
)

// firmwarePages is the memory on loan to firmware. Start-up, then the event
// goroutine, then shutdown use it, one after another.
type firmwarePages struct {
	lent map[uint64]*pageChunk // by IOVA
}

// pageChunk is freed when its last page comes back.
type pageChunk struct {
	block *hugepage.Block
	lent  int
}

func (p *firmwarePages) returned(iova uint64) error {
	chunk := p.lent[iova]
	if chunk == nil {
		return fmt.Errorf("firmware returned page %#x, which it did not have", iova)
	}
	delete(p.lent, iova)
	if chunk.lent--; chunk.lent > 0 {
		return nil
	}
	return chunk.block.Free()
}

// Close frees the pages that firmware kept, after DMA has stopped.
func (p *firmwarePages) Close() (err error) {
	for iova := range p.lent {
		err = errors.Join(err, p.returned(iova))
	}
	return err
}

func (v *vfioBackend) giveStartPages(stage uint32) error {
	in, out := prm.In.Command(prm.OpQueryPages, 0), prm.QueryPagesOut.New()
	prm.InOpMod.Set(in, stage)
	if err := v.exec(in, out); err != nil {
		return err
	}
	return v.givePages(prm.QueryPagesFunctionID.Get(out), int(int32(prm.QueryPagesCount.Get(out))))
}

// servePages answers a request event: for more pages, or to take some back.
func (v *vfioBackend) servePages(function uint32, count int) {
	var err error
	if count < 0 {
		err = v.takePages(function, -count)
	} else if err = v.givePages(function, count); err != nil {
		// Else the command that needs them would wait for ever.
		err = errors.Join(err, v.execOn(&v.commands.pages, managePages(prm.PagesCannotGive, function, 0, 0), prm.Out.New()))
	}
	if err != nil {
		v.log.Error().Err(err).Int("pages", count).Msg("cannot serve firmware's request for pages")
	}
}

func managePages(opMod, function uint32, count, listed int) []byte {
	in := prm.ManagePagesIn.Command(prm.OpManagePages, listed*8)
	prm.InOpMod.Set(in, opMod)
	prm.ManagePagesFunctionID.Set(in, function)
	prm.ManagePagesCount.Set(in, uint32(count))
	return in
}

func (v *vfioBackend) givePages(function uint32, count int) error {
	if count > maxFirmwarePages-len(v.pages.lent) {
		return fmt.Errorf("firmware asks for %d more pages, and may have %d in all", count, maxFirmwarePages)
	}
	if v.pages.lent == nil {
		v.pages.lent = map[uint64]*pageChunk{}
	}
	for ; count > 0; count -= pagesPerCommand {
		n := min(count, pagesPerCommand)
		block, err := v.alloc(n*prm.FirmwarePageSize, prm.FirmwarePageSize)
		if err != nil {
			return fmt.Errorf("firmware needs %d more pages of 4 KiB: %w", count, err)
		}
		in := managePages(prm.PagesGive, function, n, n)
		list := prm.Array[prm.BE64](prm.ManagePagesList.In(in))
		for i := range list {
			list[i].Set(block.IOVA(i * prm.FirmwarePageSize))
		}
		if err := v.execOn(&v.commands.pages, in, prm.Out.New()); err != nil {
			return errors.Join(err, block.Free())
		}
		chunk := &pageChunk{block, n}
		for i := range list {
			v.pages.lent[list[i].Get()] = chunk
		}
	}
	return nil
}

// takePages takes back up to count pages, stopping when firmware offers none.
func (v *vfioBackend) takePages(function uint32, count int) error {
	for count = min(count, len(v.pages.lent)); count > 0; {
		asked := min(count, pagesPerCommand)
		out := make([]byte, prm.ManagePagesOut.Size+asked*8)
		if err := v.execOn(&v.commands.pages, managePages(prm.PagesTake, function, asked, 0), out); err != nil {
			return err
		}
		n := prm.ReturnedCount.Get(out)
		if n == 0 {
			break
		}
		if n > uint32(asked) {
			return fmt.Errorf("firmware returned %d pages when asked for %d", n, asked)
		}
		for _, page := range prm.Array[prm.BE64](prm.ReturnedList.In(out))[:n] {
			if err := v.pages.returned(page.Get()); err != nil {
				return err
			}
		}
		count -= int(n)
	}
	return nil
}

// reclaimPages follows teardown. Closing the device takes the rest by force.
func (v *vfioBackend) reclaimPages() error {
	if err := v.takePages(0, len(v.pages.lent)); !errors.Is(err, ErrFailed) {
		return err
	}
	return nil
}
