//go:build !amd64 || race || ringmodel

package ring

// The Go twins of wide_unsafe.go, whose accesses the race detector and the model can see.

func wideMinimum(uintptr) int { return 1 }

func moveWide[T any](dst, src []T, _ *T) { move(dst, src) }
