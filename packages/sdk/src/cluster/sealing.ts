import {
  type KeyObject,
  createCipheriv,
  createDecipheriv,
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  hkdfSync,
} from 'node:crypto';
import { z } from 'zod';
import type { Secrets } from '../contracts/call.js';
import type { JournalStorage } from '../engine/node/journal.js';
import { Unavailable } from '../errors.js';

// Work goes to an agent through the store, which every node can read and which is backed up, so its secrets are sealed
// for that agent: X25519 with a key pair made for the one message, HKDF-SHA-256, then AES-256-GCM.

const STORAGE_KEY = 'private key';

/** Each key seals one message, so one nonce serves all. */
const NONCE = Buffer.alloc(12);

/** A node's key pair. It is kept beside the journal, so that work cut short by a restart can still be opened. */
export class NodeKey {
  readonly publicKey: string;

  private constructor(private readonly privateKey: KeyObject) {
    this.publicKey = exportPublic(createPublicKey(privateKey));
  }

  static async open(storage: JournalStorage): Promise<NodeKey> {
    const stored = new Map(storage.load()).get(STORAGE_KEY);
    if (typeof stored === 'string')
      return new NodeKey(createPrivateKey({ key: Buffer.from(stored, 'base64url'), type: 'pkcs8', format: 'der' }));
    const { privateKey } = generateKeyPairSync('x25519');
    await storage.write(STORAGE_KEY, privateKey.export({ type: 'pkcs8', format: 'der' }).toString('base64url'));
    return new NodeKey(privateKey);
  }

  /** For a controller, which keeps no state. */
  static temporary(): NodeKey {
    return new NodeKey(generateKeyPairSync('x25519').privateKey);
  }

  /** The key of one channel, which only this node and the peer can work out. */
  channelKey(peer: string, channel: string): Buffer {
    return sharedKey(this.privateKey, peer, `hawser channel 1 ${channel}`);
  }

  unseal(sealed: string, work: string): Secrets {
    try {
      const [sender = '', tag = '', body = ''] = sealed.split('.');
      const decipher = createDecipheriv('aes-256-gcm', sharedKey(this.privateKey, sender), NONCE, {
        authTagLength: 16,
      });
      decipher.setAAD(Buffer.from(work)).setAuthTag(Buffer.from(tag, 'base64url'));
      const text = Buffer.concat([decipher.update(body, 'base64url'), decipher.final()]).toString();
      return z.record(z.string(), z.string()).parse(JSON.parse(text));
    } catch (cause) {
      throw new Unavailable("The call's secrets were sealed for a key that this node does not have. Try again.", {
        cause,
      });
    }
  }
}

/** The secrets open only together with `work`, so that nobody can attach them to other work. */
export function seal(secrets: Secrets, publicKey: string, work: string): string {
  const pair = generateKeyPairSync('x25519');
  const cipher = createCipheriv('aes-256-gcm', sharedKey(pair.privateKey, publicKey), NONCE).setAAD(Buffer.from(work));
  const body = Buffer.concat([cipher.update(JSON.stringify(secrets)), cipher.final()]);
  return [exportPublic(pair.publicKey), cipher.getAuthTag().toString('base64url'), body.toString('base64url')].join(
    '.',
  );
}

function sharedKey(privateKey: KeyObject, peer: string, purpose = 'hawser secrets 1'): Buffer {
  const publicKey = createPublicKey({ key: Buffer.from(peer, 'base64url'), type: 'spki', format: 'der' });
  return Buffer.from(hkdfSync('sha256', diffieHellman({ privateKey, publicKey }), '', purpose, 32));
}

function exportPublic(key: KeyObject): string {
  return key.export({ type: 'spki', format: 'der' }).toString('base64url');
}
