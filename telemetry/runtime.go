package telemetry

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/mbuf"
)

func (s *Server) poolList(string) ([]string, error) {
	names := []string{}
	for _, pool := range mbuf.Pools(s.rt.Memory()) {
		names = append(names, pool.Name())
	}
	return names, nil
}

type poolInfo struct {
	Name      string `json:"name"`
	Size      int    `json:"size"`
	Room      int    `json:"elt_size"`
	Populated int    `json:"populated_size"`
	Cached    int    `json:"total_cache_count"`
	Common    int    `json:"common_pool_count"`
}

// foundPool is {} without a pool, which is DPDK's answer to an unknown name.
type foundPool struct{ *poolInfo }

func (s *Server) poolInfo(name string) (foundPool, error) {
	if name == "" {
		return foundPool{}, errNotFound
	}
	for _, pool := range mbuf.Pools(s.rt.Memory()) {
		if pool.Name() == name {
			free := pool.Available()
			cached := min(pool.Cached(), free)
			return foundPool{&poolInfo{Name: name, Size: pool.Size(), Populated: pool.Size(),
				Room: pool.Headroom() + pool.DataRoom(), Cached: cached, Common: free - cached}}, nil
		}
	}
	return foundPool{}, nil
}

// A worker's lcore id is its CPU, as it is in DPDK after -l.
func (s *Server) workerList(string) ([]int, error) { return s.rt.Config().CPUs, nil }

// Here and below, a cycle is a nanosecond.
type workerInfo struct {
	ID    int           `json:"lcore_id"`
	Node  int           `json:"socket"`
	Role  string        `json:"role"`
	CPUs  []int         `json:"cpuset"`
	Total time.Duration `json:"total_cycles"`
	Busy  time.Duration `json:"busy_cycles"`
	Ratio string        `json:"usage_ratio"`
}

func (s *Server) workerInfo(params string) (workerInfo, error) {
	id, err := strconv.Atoi(params)
	index := slices.Index(s.rt.Config().CPUs, id)
	if err != nil || index < 0 {
		return workerInfo{}, errNotFound
	}
	watched, busy := s.meter.Usage()
	return workerInfo{ID: id, Node: cpu.NodeOf(id), Role: "RTE", CPUs: []int{id},
		Total: watched, Busy: busy[index], Ratio: percent(busy[index], watched)}, nil
}

type workerUsage struct {
	IDs    []int           `json:"lcore_ids"`
	Total  []time.Duration `json:"total_cycles"`
	Busy   []time.Duration `json:"busy_cycles"`
	Ratios []string        `json:"usage_ratio"`
}

func (s *Server) workerUsage(string) (workerUsage, error) {
	watched, busy := s.meter.Usage()
	u := workerUsage{IDs: s.rt.Config().CPUs, Busy: busy}
	for _, b := range busy {
		u.Total, u.Ratios = append(u.Total, watched), append(u.Ratios, percent(b, watched))
	}
	return u, nil
}

func percent(part, whole time.Duration) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1)))
}
