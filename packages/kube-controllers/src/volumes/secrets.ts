import type { KubeClient } from '@hawser/kube';
import { InvalidArgument, type Secrets, Unavailable } from '@hawser/sdk';
import { type Claim, SECRETS } from '../kinds.js';

export interface SecretRef {
  readonly name: string;
  readonly namespace: string;
}

export type SecretUse =
  'provisioner' | 'controller-publish' | 'controller-expand' | 'node-stage' | 'node-publish' | 'node-expand';

const NAME = /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/;

/**
 * The Secret that a class names for one use, with its templates filled in by the standard provisioner's rules. A claim's
 * author chooses its name and annotations, so neither may choose the namespace, and annotations may not
 * choose the provisioner's Secret.
 */
export function secretRef(
  parameters: Readonly<Record<string, string>>,
  use: SecretUse,
  volumeName: string,
  { metadata = {} }: Claim,
): SecretRef | undefined {
  const prefix = `csi.storage.k8s.io/${use}-secret-`;
  const [name, namespace] = ['name', 'namespace'].map(
    (part) => Object.entries(parameters).find(([key]) => key.toLowerCase() === prefix + part)?.[1],
  );
  if (name === undefined && namespace === undefined) return undefined;
  if (name === undefined || namespace === undefined)
    throw new InvalidArgument(`The class must give both ${prefix}name and ${prefix}namespace, or neither.`);

  const fill = (template: string, values: Readonly<Record<string, string | undefined>>): string => {
    const filled = template.replace(/\$\{([^}]*)\}/g, (token, key: string) => {
      const value = Object.hasOwn(values, key) ? values[key] : undefined;
      if (value === undefined) throw new InvalidArgument(`${token} has no value in the class's ${use} secret.`);
      return value;
    });
    if (!NAME.test(filled)) throw new InvalidArgument(`"${filled}" cannot name the ${use} secret or its namespace.`);
    return filled;
  };
  const trusted = { 'pv.name': volumeName, 'pvc.namespace': metadata.namespace };
  const annotations = Object.entries(use === 'provisioner' ? {} : (metadata.annotations ?? {}));
  const annotated = Object.fromEntries(annotations.map(([key, value]) => [`pvc.annotations['${key}']`, value]));
  return {
    name: fill(name, { ...trusted, 'pvc.name': metadata.name, ...annotated }),
    namespace: fill(namespace, trusted),
  };
}

/** Never cached, so that a rotated key applies at once. */
export async function readSecret(
  client: KubeClient,
  { name, namespace }: Partial<SecretRef> = {},
  signal: AbortSignal,
): Promise<Secrets | undefined> {
  if (!name || !namespace) return undefined;
  const secret = await client.get(SECRETS, { name, namespace }, signal);
  if (!secret)
    throw new Unavailable(`The Secret ${namespace}/${name} does not exist. Create it, or correct the class.`);
  const entries = Object.entries(secret.data ?? {});
  return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]));
}
