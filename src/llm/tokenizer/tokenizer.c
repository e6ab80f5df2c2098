/* Queries, and freeing. */
#include "llm/tokenizer/tokenizer.h"

#include "llm/base/object.h"

#include <stdlib.h>
#include <string.h>

void nf_tokenizer_free(nf_tokenizer *tokenizer) {
    if (!nfi_object_end(tokenizer))
        return;
    nfi_tok_vocabulary_free(&tokenizer->vocabulary);
    nfi_tok_pair_map_free(&tokenizer->raw_tokens.trie);
    nfi_tok_normalizer_free(&tokenizer->normalizer);
    nfi_tok_pair_map_free(&tokenizer->normalized_tokens.trie);
    nfi_tok_pre_tokenizer_free(&tokenizer->pre_tokenizer);
    nfi_tok_pair_map_free(&tokenizer->model.merges);
    nfi_tok_pair_map_free(&tokenizer->model.seams);
    nfi_tok_decoder_free(&tokenizer->decoder);
    for (int i = 0; i < tokenizer->role_count; i++)
        free(tokenizer->roles[i].name);
    free(tokenizer->roles);
    nfi_llm_object_free(tokenizer);
}

int32_t nf_tokenizer_size(const nf_tokenizer *tokenizer) {
    return nfi_object_is_live(tokenizer) ? tokenizer->vocabulary.size : -1;
}

int32_t nf_tokenizer_id(const nf_tokenizer *tokenizer, const char *token) {
    return nfi_object_is_live(tokenizer) ? nfi_tok_id_of(&tokenizer->vocabulary, token) : -1;
}

const char *nf_tokenizer_token(const nf_tokenizer *tokenizer, int32_t id) {
    const nfi_tok_token *token = nfi_object_is_live(tokenizer) ? nfi_tok_token_of(&tokenizer->vocabulary, id) : NULL;
    return token ? token->text : NULL;
}

bool nf_tokenizer_is_special(const nf_tokenizer *tokenizer, int32_t id) {
    const nfi_tok_token *token = nfi_object_is_live(tokenizer) ? nfi_tok_token_of(&tokenizer->vocabulary, id) : NULL;
    return token && token->special;
}

int32_t nf_tokenizer_role_id(const nf_tokenizer *tokenizer, const char *role) {
    for (int i = 0; nfi_object_is_live(tokenizer) && role && i < tokenizer->role_count; i++)
        if (strcmp(tokenizer->roles[i].name, role) == 0)
            return tokenizer->roles[i].id;
    return -1;
}

const char *nf_tokenizer_role(const nf_tokenizer *tokenizer, int index) {
    return nfi_object_is_live(tokenizer) && index >= 0 && index < tokenizer->role_count ? tokenizer->roles[index].name
                                                                                        : NULL;
}
