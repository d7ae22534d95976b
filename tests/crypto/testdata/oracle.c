/* OpenSSL as an oracle. Each line of input is KIND KEY IV AAD TEXT, in
 * hexadecimal with "-" for nothing; the answer is a line with the ciphertext,
 * followed for GCM by its tag. KIND is x (one XTS data unit), g or w (key wrap). */
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct field { unsigned char *bytes; long size; };

static struct field next(void)
{
	struct field f = {0};
	char *hex = strtok(NULL, " \n");
	f.bytes = *hex == '-' ? OPENSSL_zalloc(1) : OPENSSL_hexstr2buf(hex, &f.size);
	return f;
}

int main(void)
{
	char *line = NULL, name[32];
	size_t room = 0;
	while (getline(&line, &room, stdin) > 0) {
		char kind = *strtok(line, " ");
		struct field key = next(), iv = next(), aad = next(), text = next();
		snprintf(name, sizeof name, kind == 'x' ? "aes-%ld-xts" : kind == 'g' ? "aes-%ld-gcm" : "id-aes%ld-wrap",
			 key.size * (kind == 'x' ? 4 : 8));
		EVP_CIPHER_CTX *c = EVP_CIPHER_CTX_new();
		EVP_CIPHER_CTX_set_flags(c, EVP_CIPHER_CTX_FLAG_WRAP_ALLOW);
		unsigned char *out = malloc(text.size + 32);
		int n = 0, more = 0;
		if (!EVP_EncryptInit_ex(c, EVP_get_cipherbyname(name), NULL, key.bytes, iv.size ? iv.bytes : NULL) ||
		    (aad.size && !EVP_EncryptUpdate(c, NULL, &more, aad.bytes, aad.size)) ||
		    !EVP_EncryptUpdate(c, out, &n, text.bytes, text.size) || !EVP_EncryptFinal_ex(c, out + n, &more))
			return 1;
		n += more;
		if (kind == 'g') {
			if (!EVP_CIPHER_CTX_ctrl(c, EVP_CTRL_GCM_GET_TAG, 16, out + n))
				return 1;
			n += 16;
		}
		for (int i = 0; i < n; i++)
			printf("%02x", out[i]);
		printf("\n");
		fflush(stdout);
		EVP_CIPHER_CTX_free(c);
		free(out);
		OPENSSL_free(key.bytes), OPENSSL_free(iv.bytes), OPENSSL_free(aad.bytes), OPENSSL_free(text.bytes);
	}
	return 0;
}
