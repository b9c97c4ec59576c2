//! Verifies an OpenID provider's ID token: its signature, and that it is meant for this sign-in.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::Value;

/// How far the provider's clock may be behind, in seconds.
const LEEWAY: f64 = 60.0;

pub struct Expected<'a> {
    pub issuer: &'a str,
    pub client_id: &'a str,
    pub nonce: &'a str,
    pub unix_seconds: f64,
}

/// Gives the token's claims. `keys` is the provider's JSON Web Key Set.
pub fn verify(token: &str, keys: &Value, expected: &Expected) -> Result<Value, &'static str> {
    const MALFORMED: &str = "is malformed";
    let (signed, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
    let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
    let parse = |part: &str| serde_json::from_slice::<Value>(&BASE64.decode(part).ok()?).ok();
    let (header, claims) = parse(header).zip(parse(claims)).ok_or(MALFORMED)?;
    let signature = BASE64.decode(signature).map_err(|_| MALFORMED)?;

    let algorithm = header["alg"].as_str().unwrap_or_default();
    let mut keys = keys["keys"].as_array().into_iter().flatten();
    let audiences =
        claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
    if !keys.any(|key| check_signature(algorithm, key, signed.as_bytes(), &signature).is_some()) {
        Err("is not signed with one of its keys, by RS256, PS256, ES256 or EdDSA")
    } else if claims["iss"] != expected.issuer {
        Err("names another issuer")
    } else if !audiences.iter().any(|audience| audience == expected.client_id)
        || claims.get("azp").is_some_and(|party| party != expected.client_id)
    {
        Err("is for another client")
    } else if claims["exp"].as_f64().is_none_or(|end| end + LEEWAY < expected.unix_seconds) {
        Err("has expired; check both clocks")
    } else if claims["nonce"] != expected.nonce || !claims["sub"].is_string() {
        Err("is for another sign-in")
    } else {
        Ok(claims)
    }
}

/// Gives `Some` if `key` has signed `message`. No algorithm here is symmetric, or none.
fn check_signature(algorithm: &str, key: &Value, message: &[u8], signature: &[u8]) -> Option<()> {
    let part = |name: &str| BASE64.decode(key[name].as_str()?).ok();
    let rsa = |padding| {
        let modulus = Vec::from_iter(part("n")?.into_iter().skip_while(|byte| *byte == 0));
        RsaPublicKeyComponents { n: modulus, e: part("e")? }
            .verify(padding, message, signature)
            .ok()
    };
    match (algorithm, key["kty"].as_str()?) {
        ("RS256", "RSA") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
        ("PS256", "RSA") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
        ("ES256", "EC") => {
            const UNCOMPRESSED: u8 = 4;
            let point = [vec![UNCOMPRESSED], part("x")?, part("y")?].concat();
            UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, point)
                .verify(message, signature)
                .ok()
        }
        ("EdDSA" | "Ed25519", "OKP") => {
            UnparsedPublicKey::new(&signature::ED25519, part("x")?).verify(message, signature).ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{Ed25519KeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    fn outcome(seed: u8, algorithm: &str, change: Value) -> Result<Value, &'static str> {
        let [own, signer] =
            [1, seed].map(|it| Ed25519KeyPair::from_seed_unchecked(&[it; 32]).unwrap());
        let mut claims =
            json!({"iss": "idp", "aud": ["us"], "exp": 1000, "nonce": "n", "sub": "7"});
        claims.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let signed =
            [json!({"alg": algorithm}), claims].map(|it| BASE64.encode(it.to_string())).join(".");
        let token = format!("{signed}.{}", BASE64.encode(signer.sign(signed.as_bytes())));
        let keys = json!({"keys": [{"kty": "OKP", "x": BASE64.encode(own.public_key())}]});
        verify(
            &token,
            &keys,
            &Expected { issuer: "idp", client_id: "us", nonce: "n", unix_seconds: 900.0 },
        )
    }

    #[test]
    fn a_token_passes_only_if_every_check_does() {
        assert_eq!(outcome(1, "EdDSA", json!({"aud": "us"})).unwrap()["sub"], "7");
        for (seed, algorithm) in [(2, "EdDSA"), (1, "none"), (1, "HS256")] {
            assert!(outcome(seed, algorithm, json!({})).unwrap_err().contains("not signed"));
        }
        let changes = json!({
            "iss": "other", "aud": "them", "azp": "them", "exp": 800, "nonce": "m", "sub": null,
        });
        for (name, value) in changes.as_object().unwrap() {
            assert!(outcome(1, "EdDSA", json!({name: value})).is_err(), "{name}");
        }
    }
}
