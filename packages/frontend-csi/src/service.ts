import type { MethodDefinition } from '@grpc/grpc-js';

/** A message in which any field may be left out. */
export type Sparse<T> = T extends string | number | boolean | Date | Uint8Array | undefined
  ? T
  : T extends readonly (infer Item)[]
    ? readonly Sparse<Item>[]
    : { readonly [Key in keyof T]?: Sparse<T[Key]> };

/** What ts-proto generates for a message. */
interface Codec {
  encode(message: unknown): { finish(): Uint8Array };
  decode(bytes: Uint8Array): unknown;
  fromPartial(sparse: unknown): unknown;
}

/** What ts-proto generates for a call. Outsiders do not implement it. */
export interface Method {
  readonly name: string;
  readonly requestType: Codec;
  readonly responseType: Codec;
  readonly requestStream?: boolean;
  readonly responseStream?: boolean;
}

/** What ts-proto generates for a service. Outsiders do not implement it. */
export interface Service {
  readonly fullName: string;
  readonly methods: Readonly<Record<string, Method>>;
}

export type RequestOf<M extends Method> = ReturnType<M['requestType']['decode']>;
export type ResponseOf<M extends Method> = ReturnType<M['responseType']['decode']>;

/** Converts what ts-proto generates for a call to what grpc-js takes. */
export function methodDefinitionOf(service: Service, method: Method): MethodDefinition<unknown, unknown> {
  return {
    path: `/${service.fullName}/${method.name}`,
    requestStream: method.requestStream ?? false,
    responseStream: method.responseStream ?? false,
    requestSerialize: (request) => encode(method.requestType, request),
    requestDeserialize: (bytes) => method.requestType.decode(bytes),
    responseSerialize: (response) => encode(method.responseType, response),
    responseDeserialize: (bytes) => method.responseType.decode(bytes),
  };
}

function encode(codec: Codec, sparse: unknown): Buffer {
  const { buffer, byteOffset, length } = codec.encode(codec.fromPartial(sparse ?? {})).finish();
  return Buffer.from(buffer, byteOffset, length);
}
