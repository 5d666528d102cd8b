import type { KubeClient, KubeObject } from '@hawser/kube';
import { InvalidArgument, type Secrets, Unavailable } from '@hawser/sdk';
import { type Claim, SECRETS } from '../kinds.js';
import { RESERVED } from './class-keys.js';

export interface SecretRef {
  readonly name: string;
  readonly namespace: string;
}

export type SecretUse =
  | 'provisioner'
  | 'controller-publish'
  | 'controller-expand'
  | 'controller-modify'
  | 'node-stage'
  | 'node-publish'
  | 'node-expand';

type ClassParameters = Readonly<Record<string, string>>;

/** What each `${…}` in a template stands for. */
type Tokens = Readonly<Record<string, string | undefined>>;

const NAME = /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/;

/** The snapshot controller fills in the class's secret templates, and writes the result in these annotations. */
export const SNAPSHOTTER_SECRET = 'snapshot.storage.kubernetes.io/deletion-secret';

export class MissingSecret extends Unavailable {}

/**
 * The Secret that a class names for one use, or else its default one, with the templates filled in. A claim's author
 * chooses its name and annotations, so neither may choose the namespace, and annotations may not choose the
 * provisioner's Secret.
 */
export function secretRef(
  parameters: ClassParameters,
  use: SecretUse,
  volumeName: string | undefined,
  { metadata = {} }: Claim,
): SecretRef | undefined {
  const trusted = { 'pv.name': volumeName, 'pvc.namespace': metadata.namespace };
  const annotations = Object.entries(use === 'provisioner' ? {} : (metadata.annotations ?? {}));
  const annotated = Object.fromEntries(annotations.map(([key, value]) => [`pvc.annotations['${key}']`, value]));
  const tokens = { name: { ...trusted, 'pvc.name': metadata.name, ...annotated }, namespace: trusted };
  return namedBy(parameters, `${use}-secret`, use, tokens) ?? namedBy(parameters, 'secret', use, tokens);
}

/** The Secret that a snapshot class names for looking up a snapshot that exists already. */
export function listSecretRef(parameters: ClassParameters, contentName: string): SecretRef | undefined {
  const tokens = { 'volumesnapshotcontent.name': contentName };
  return namedBy(parameters, 'snapshotter-list-secret', 'snapshotter-list', { name: tokens, namespace: tokens });
}

/** The Secret that a group snapshot class names for looking up a group that exists already. */
export function groupGetSecretRef(parameters: ClassParameters, contentName: string): SecretRef | undefined {
  const tokens = { 'volumegroupsnapshotcontent.name': contentName };
  const use = 'group-snapshotter-get';
  return namedBy(parameters, `${use}-secret`, use, { name: tokens, namespace: tokens });
}

function namedBy(
  parameters: ClassParameters,
  stem: string,
  use: string,
  tokens: Readonly<Record<keyof SecretRef, Tokens>>,
): SecretRef | undefined {
  const prefix = `${RESERVED}${stem}-`;
  const [name, namespace] = ['name', 'namespace'].map(
    (part) => Object.entries(parameters).find(([key]) => key.toLowerCase() === prefix + part)?.[1],
  );
  if (name === undefined && namespace === undefined) return undefined;
  if (name === undefined || namespace === undefined)
    throw new InvalidArgument(`The class must give both ${prefix}name and ${prefix}namespace, or neither.`);

  const fill = (template: string, values: Tokens): string => {
    const filled = template.replace(/\$\{([^}]*)\}/g, (token, key: string) => {
      const value = Object.hasOwn(values, key) ? values[key] : undefined;
      if (value === undefined) throw new InvalidArgument(`${token} has no value in the class's ${use} secret.`);
      return value;
    });
    if (!NAME.test(filled)) throw new InvalidArgument(`"${filled}" cannot name the ${use} secret or its namespace.`);
    return filled;
  };
  return { name: fill(name, tokens.name), namespace: fill(namespace, tokens.namespace) };
}

/** The Secret that an object names in its annotations `STEM-name` and `STEM-namespace`. */
export function annotatedSecret({ metadata }: KubeObject, stem: string): SecretRef | undefined {
  const [name, namespace] = ['name', 'namespace'].map((part) => metadata?.annotations?.[`${stem}-${part}`]);
  return name && namespace ? { name, namespace } : undefined;
}

export function secretAnnotations(stem: string, { name, namespace }: Partial<SecretRef> = {}): Record<string, string> {
  return name && namespace ? { [`${stem}-name`]: name, [`${stem}-namespace`]: namespace } : {};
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
    throw new MissingSecret(`The Secret ${namespace}/${name} does not exist. Create it, or correct the class.`);
  const entries = Object.entries(secret.data ?? {});
  return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]));
}

/**
 * The provisioner's Secret, for a question about a class as a whole. There is none if its name depends on a claim. One that
 * is missing or named wrongly is passed over too, so that a claim gets as far as provisioning, which reports that.
 */
export async function readClassSecret(
  client: KubeClient,
  parameters: ClassParameters,
  signal: AbortSignal,
): Promise<Secrets | undefined> {
  try {
    return await readSecret(client, secretRef(parameters, 'provisioner', undefined, {}), signal);
  } catch (error) {
    if (error instanceof InvalidArgument || error instanceof MissingSecret) return undefined;
    throw error;
  }
}
