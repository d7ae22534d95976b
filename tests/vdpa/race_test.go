//go:build race

package vdpa_test

// The race detector slows the model too much for a million.
func init() { virtioUserFrames = 20_000 }
