package hugepage

import (
	"errors"
	"fmt"
	"io/fs"
)

// Stock counts the machine's hugepages of one size, in pages.
type Stock struct {
	PageSize int64 `json:"page_size"` // bytes
	Total    int64 `json:"total"`
	Free     int64 `json:"free"`
	// Reserved pages are counted in Free, but promised to existing mappings.
	// The kernel does not count them by node.
	Reserved int64       `json:"reserved"`
	Nodes    []NodeStock `json:"nodes"` // empty on a kernel without NUMA
}

// NodeStock is one NUMA node's share of a [Stock].
type NodeStock struct {
	Node  int   `json:"node"`
	Total int64 `json:"total"`
	Free  int64 `json:"free"`
}

// Survey reports each hugepage size that the kernel offers, smallest first. It
// needs no privilege. A kernel without hugepages gives an empty list.
func Survey() ([]Stock, error) {
	stocks, err := linux().survey()
	return stocks, prefixed(err)
}

func (h host) survey() ([]Stock, error) {
	stocks := []Stock{}
	for _, size := range h.pageSizes() {
		stock, err := h.stock(int64(size))
		if err != nil {
			return nil, err
		}
		stocks = append(stocks, stock)
	}
	return stocks, nil
}

func poolDir(pageSize int64) string { return fmt.Sprintf("%s/hugepages-%dkB", poolsDir, pageSize>>10) }

func nodePoolDir(node int, pageSize int64) string {
	return fmt.Sprintf("%s/node%d/hugepages/hugepages-%dkB", nodesDir, node, pageSize>>10)
}

func (h host) stock(pageSize int64) (Stock, error) {
	s := Stock{PageSize: pageSize, Nodes: []NodeStock{}}
	var err error
	if s.Total, s.Free, err = h.poolCounts(poolDir(pageSize)); err != nil {
		return Stock{}, err
	}
	if s.Reserved, err = h.number(poolDir(pageSize) + "/resv_hugepages"); err != nil {
		return Stock{}, err
	}
	for _, node := range h.nodes() {
		total, free, err := h.poolCounts(nodePoolDir(node, pageSize))
		if errors.Is(err, fs.ErrNotExist) {
			continue // a node without memory
		} else if err != nil {
			return Stock{}, err
		}
		s.Nodes = append(s.Nodes, NodeStock{node, total, free})
	}
	return s, nil
}

func (h host) poolCounts(dir string) (total, free int64, err error) {
	if total, err = h.number(dir + "/nr_hugepages"); err == nil {
		free, err = h.number(dir + "/free_hugepages")
	}
	return total, free, err
}
