// Tokens and certificates are read at each use, because kubelet and Vault Agent replace them.
import { readFile } from 'node:fs/promises';
import { Refused, messageOf } from '@hawser/sdk';

export async function readToken(path: string, setting: string): Promise<string> {
  const token = await readText(path, setting);
  if (/^[!-~]+$/.test(token)) return token;
  throw new Refused(`${path} must hold one token and nothing else, as UTF-8 text. Fix it, or ${setting}.`);
}

export async function readCertificates(path: string): Promise<string> {
  const text = await readText(path, 'vaultCAFile');
  // Node ignores what is not a certificate, and would then blame the server's.
  if (text.includes('-----BEGIN CERTIFICATE-----')) return text;
  throw new Refused(`${path} has no certificate in PEM format. Fix it, or vaultCAFile.`);
}

async function readText(path: string, setting: string): Promise<string> {
  try {
    return (await readFile(path, 'utf8')).trim();
  } catch (cause) {
    throw new Refused(`The file of ${setting} cannot be read (${messageOf(cause)}).`, { cause });
  }
}
