//go:build !amd64

package softcrypto

import "github.com/gopmd/gopmd/cryptodev"

func newGCM(c cryptodev.SessionConfig) (sessionCipher, error) { return newLibraryGCM(c) }
