//go:build !gopmd_debug

package ethdev

const debugging = false

type guard struct{}

func (*guard) enter(*Queue) {}
func (*guard) leave()       {}
