package rdma_test

import (
	"errors"
	"testing"

	"github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/hnsfake"
	"github.com/gopmd/gopmd/rdma"
)

// A lone request, and a success that follows another, take short cuts. Each case
// is something that must close one of those.
func TestShortCutsKeepTheRules(t *testing.T) {
	needHnsDoorbells(t)
	write := []rdma.Send{{ID: 7, Op: rdma.OpWrite, SGEs: []rdma.SGE{{Len: 8}}}}
	got := make([]rdma.Completion, 2)
	post := func(t *testing.T, d *hnsfake.Device, want int, wantErr error) {
		t.Helper()
		if n, err := d.QP.PostSend(write); n != want || !errors.Is(err, wantErr) {
			t.Fatalf("posted %d, %v; want %d, %v", n, err, want, wantErr)
		}
	}
	for name, test := range map[string]func(*testing.T, *hnsfake.Device){
		"a full queue": func(t *testing.T, d *hnsfake.Device) {
			for range hns.MinDepth {
				post(t, d, 1, nil)
			}
			post(t, d, 0, nil)
		},
		"a closed queue pair": func(t *testing.T, d *hnsfake.Device) {
			classrig.Check(t, d.QP.Close())
			post(t, d, 0, rdma.ErrClosed)
		},
		"an emulated atomic under way": func(t *testing.T, d *hnsfake.Device) {
			classrig.Must(d.QP.PostSend([]rdma.Send{{Op: rdma.OpMaskedFetchAdd, SGEs: write[0].SGEs, Atomic: rdma.Atomic{NoCarryMask: 1}}}))(t)
			post(t, d, 0, nil)
		},
		"a failure": func(t *testing.T, d *hnsfake.Device) {
			post(t, d, 1, nil)
			d.Complete(false, 1)
			d.Amend(hns.CQEStatus, hns.StatusRemoteAccess)
			if n := d.CQ.Poll(got); n != 1 || got[0].ID != 7 || got[0].Status != rdma.RemoteAccess {
				t.Fatalf("polled %+v", got[:n])
			}
			post(t, d, 0, rdma.ErrFailed)
		},
		"another queue pair's number": func(t *testing.T, d *hnsfake.Device) {
			post(t, d, 1, nil)
			d.Complete(false, 1)
			d.Amend(hns.CQEQPN, 1)
			if n := d.CQ.Poll(got); n != 0 {
				t.Fatalf("polled %+v", got[:n])
			}
		},
		"a completion without a request": func(t *testing.T, d *hnsfake.Device) {
			post(t, d, 1, nil)
			d.Complete(false, 1)
			d.Complete(false, 2)
			if n := d.CQ.Poll(got); n != 1 || got[0].ID != 7 {
				t.Fatalf("polled %+v", got[:n])
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := classrig.Must(hnsfake.Open(hnsfake.Config{Version: hns.HIP09, SGEs: 1, Depth: hns.MinDepth}))(t)
			defer func() { classrig.Check(t, d.Close()) }()
			post(t, d, 1, nil)
			d.Complete(false, 0)
			got[0] = rdma.Completion{Len: 1, Imm: 1, SrcQPN: 1, Op: rdma.OpReceive, Status: rdma.Flushed}
			want := rdma.Completion{ID: 7, QPN: d.QP.Number(), Len: 8, Op: rdma.OpWrite}
			if n := d.CQ.Poll(got); n != 1 || got[0] != want {
				t.Fatalf("polled %+v, want %+v", got[:n], want)
			}
			test(t, d)
		})
	}
}
