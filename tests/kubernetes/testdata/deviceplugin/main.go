// Deviceplugin stands in for the SR-IOV device plugin. It offers the kubelet one PCI
// device that is bound to vfio-pci, and hands it to a container as that plugin does.
//
//	deviceplugin RESOURCE ADDRESS
//
// The calls and field numbers are those of k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1.
package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	sockets  = "/var/lib/kubelet/device-plugins/"
	endpoint = "dataplane.sock"
)

// field encodes a string or a message, as a protocol buffer's field.
func field(number byte, parts ...string) string {
	value := strings.Join(parts, "")
	return string(binary.AppendUvarint([]byte{number<<3 | 2}, uint64(len(value)))) + value
}

// frame makes a gRPC message of fields.
func frame(fields ...string) []byte {
	message := strings.Join(fields, "")
	return slices.Concat([]byte{0}, binary.BigEndian.AppendUint32(nil, uint32(len(message))), []byte(message))
}

func allocation(resource, address string) string {
	link, err := os.Readlink("/sys/bus/pci/devices/" + address + "/iommu_group")
	if err != nil {
		log.Fatal(err)
	}
	group := "/dev/vfio/" + path.Base(link)
	name := "PCIDEVICE_" + strings.ToUpper(strings.NewReplacer(".", "_", "/", "_").Replace(resource))
	info := fmt.Sprintf(`{%q:{"generic":{"deviceID":%[1]q},"vfio":{"dev-mount":%q,"mount":"/dev/vfio/vfio"}}}`, address, group)
	variable := func(name, value string) string { return field(1, field(1, name), field(2, value)) }
	node := func(name string) string { return field(3, field(1, name), field(2, name), field(3, "rw")) }
	return field(1, variable(name, address), variable(name+"_INFO", info), node("/dev/vfio/vfio"), node(group))
}

func register(protocols *http.Protocols, resource string) error {
	client := http.Client{Transport: &http.Transport{
		Protocols: protocols,
		Dial:      func(_, _ string) (net.Conn, error) { return net.Dial("unix", sockets+"kubelet.sock") },
	}}
	request := frame(field(1, "v1beta1"), field(2, endpoint), field(3, resource))
	reply, err := client.Post("http://localhost/v1beta1.Registration/Register", "application/grpc", bytes.NewReader(request))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err := io.Copy(io.Discard, reply.Body); err != nil || reply.Trailer.Get("Grpc-Status") != "0" {
		return fmt.Errorf("the kubelet refused: %v %v %v", err, reply.Header, reply.Trailer)
	}
	return nil
}

func main() {
	resource, address := os.Args[1], os.Args[2]
	replies := map[string]string{
		"GetDevicePluginOptions": "",
		"ListAndWatch":           field(1, field(1, address), field(2, "Healthy")),
		"Allocate":               allocation(resource, address),
	}
	server := http.Server{Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := path.Base(r.URL.Path)
		log.Print(call)
		reply, known := replies[call]
		if _, err := io.Copy(io.Discard, r.Body); err != nil || !known {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/grpc")
		w.Write(frame(reply))
		w.(http.Flusher).Flush()
		if call == "ListAndWatch" {
			<-r.Context().Done()
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	})

	// A kubelet that starts deletes the plugins' sockets, and then makes its own.
	for _, err := os.Stat(sockets + "kubelet.sock"); err != nil; _, err = os.Stat(sockets + "kubelet.sock") {
		time.Sleep(250 * time.Millisecond)
	}
	listener, err := net.Listen("unix", sockets+endpoint)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for err := register(server.Protocols, resource); err != nil; err = register(server.Protocols, resource) {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}()
	log.Fatal(server.Serve(listener))
}
