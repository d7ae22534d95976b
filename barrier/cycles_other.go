//go:build !(amd64 || 386 || arm64 || loong64 || ppc64le || riscv64 || s390x)

package barrier

import "time"

var epoch = time.Now()

func cycles() uint64 { return uint64(time.Since(epoch)) }
