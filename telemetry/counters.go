package telemetry

import (
	"cmp"
	"strconv"

	"github.com/gopmd/gopmd/internal/device/accel"
)

type programCounter struct {
	ID    uint64 `json:"id"`
	Name  string `json:"name"`
	Drops bool   `json:"drops"`
	Total uint64 `json:"total"`
}

// programCounters gives a list, as names are any text, and may be alike once they are JSON.
func (s *Server) programCounters(params string) ([]programCounter, error) {
	first, err := strconv.ParseUint(cmp.Or(params, "0"), 10, 32)
	all, list := s.rt.Counters(), []programCounter{}
	for id := first; id < uint64(len(all)); id++ {
		c := all[id]
		list = append(list, programCounter{id, c.Name(), c.IsDropReason(), c.Total()})
	}
	return list, err
}

type acceleratorInfo struct {
	Name   string `json:"device_name"`
	Driver string `json:"driver_name"`
	Queues int    `json:"max_nb_queue_pairs"`
}

// addAccelerators adds the commands that DPDK has for cryptodev, for any class.
func (s *Server) addAccelerators(class string) {
	find := func(params string) (accel.Reading, error) {
		id, err := strconv.Atoi(params)
		for _, r := range accel.Readings(s.rt) {
			if err == nil && r.Name == class && r.ID == id {
				return r, nil
			}
		}
		return accel.Reading{}, errNotFound
	}
	s.commands["/"+class+"/list"] = newCommand("Gives the devices' names and numbers", func(string) (map[string]int, error) {
		ids := map[string]int{}
		for _, r := range accel.Readings(s.rt) {
			if r.Name == class {
				ids[r.Device] = r.ID
			}
		}
		return ids, nil
	})
	s.commands["/"+class+"/info"] = newCommand("Describes a device. Parameters: device number", func(params string) (acceleratorInfo, error) {
		r, err := find(params)
		return acceleratorInfo{r.Device, r.Driver, r.Queues}, err
	})
	s.commands["/"+class+"/stats"] = newCommand("Gives a device's counters. Parameters: device number", func(params string) (counters, error) {
		r, err := find(params)
		list := counters{{"enqueued_count", r.Values[0]}, {"dequeued_count", r.Values[1]}, {"enqueue_err_count", 0}, {"dequeue_err_count", r.Failed()}}
		for i := 2; i < len(r.Counters); i++ {
			list = append(list, counter{r.Counters[i], r.Values[i]})
		}
		return list, err
	})
}
