//go:build !amd64 || gopmd_debug

package iavf

var harvest = harvestGo
